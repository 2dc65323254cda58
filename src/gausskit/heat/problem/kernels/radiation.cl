// The temperature of a radiating surface, as radiating_temperatures in surfaces.py finds it.

FUNCTION real radiating_temperature(const real inner, const real ambient, const real fluid,
                                    const real biot, const real beta, const real offset)
{
    const real square = (ambient + offset) * (ambient + offset), received = square * square;
    real surface, better = fmax(inner, fmax(ambient, fluid));
    do {
        surface = better;
        const real kelvin = fmax(surface + offset, (real)0), cube = kelvin * kelvin * kelvin;
        const real convected = fma(biot, surface - fluid, surface - inner);
        const real excess = fma(beta, fma(cube, kelvin, -received), convected);
        better = surface - excess / fma(4 * beta, cube, 1 + biot);
    } while (better < surface);
    return surface;
}
