// What the kernels find out about a matrix, gathered in one word per matrix, and the statuses
// that verdict.cl makes of it.

#define OVERFLOWED 1u
#define ZERO_PIVOT 2u
#define BAD_INPUT 4u

#define ILL_CONDITIONED 1
#define SINGULAR 2
#define NOT_FINITE 3
