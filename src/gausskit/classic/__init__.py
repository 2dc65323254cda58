"""The textbook methods of five classic C programs, with the launch sizes that their users give.

They are short enough to teach from, and are the baseline of the benchmark. None of them pivots.
"""
