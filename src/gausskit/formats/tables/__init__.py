"""Tables of cells, in text or in a worksheet, whose layout has to be found."""
