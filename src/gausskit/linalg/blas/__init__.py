"""Products, triangular solves and copies, which every factorisation shares."""
