// A matrix that is read in part: a `Form` of forms.py.

#define MIRRORED 1
#define HERMITIAN 2
#define UNIT 4
#define CONJUGATE 8

#define FORM_PARAMETERS                                                                      \
    ARRAY(const scalar, a), index_t a_step, index_t a_down, index_t a_across, index_t below, \
        index_t above, index_t how
#define FORM_OF(matrix) {a + a_offset + (matrix) * a_step, a_down, a_across, below, above, (int)how}

typedef struct {
    const GLOBAL scalar *a;
    index_t down, across;
    index_t below, above;  // how many diagonals are read on each side of the main one
    int how;
} Form;

FUNCTION scalar entry_of(const Form *form, index_t i, index_t j)
{
    const bool is_stored = i - j <= form->below && j - i <= form->above;
    if (i == j && form->how & UNIT) return from_real(1);
    if (!is_stored && !(form->how & MIRRORED)) return from_real(0);
    scalar value = form->a[(is_stored ? i : j) * form->down + (is_stored ? j : i) * form->across];
    if (form->how & HERMITIAN)
        value = i == j ? from_real(real_part(value)) : is_stored ? value : conjugate(value);
    return form->how & CONJUGATE ? conjugate(value) : value;
}
