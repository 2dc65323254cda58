// What the kernels find out about a matrix, gathered in one word per matrix. condition.cl makes a
// status of it.

#define OVERFLOWED 1u
#define ZERO_PIVOT 2u
#define BAD_INPUT 4u
