// Squares one integer in place, to show that a runtime really runs what it is given.

KERNEL square(ARRAY(int, value))
{
    OPEN(value);
    *value *= *value;
}
