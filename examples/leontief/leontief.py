"""How much must each sector of an economy produce to meet a new demand?

    python examples/leontief/leontief.py [RESULT.csv]

flows.csv is a made-up input-output table as a spreadsheet saves it, with a title, labels and
thousands separators. Row i, column j is what sector i sold to sector j. With A holding those sales
per unit of the buyer's output, a final demand d calls for the output (I - A)^-1 d.
"""

import sys
from pathlib import Path

import numpy as np

import gausskit as gk

# "1,200" would be 1.2 in much of Europe, and nothing else in this file says which is meant.
table = gk.load_table(Path(__file__).with_name("flows.csv"), decimal=".")
sectors = table.rows
flows, demand = table.values[:, :-1], table.values[:, -1]
output = flows.sum(axis=1) + demand
technology = np.eye(len(sectors)) - flows / output

leontief = gk.inv(technology)
np.testing.assert_allclose(leontief @ demand, output)  # today's demand gives today's output

# For a single scenario, solving is quicker and more accurate than multiplying by the inverse.
tourists = 1000.0 * np.isin(sectors, ["Food, drink", "Services"])
growth = gk.solve(technology, tourists)

print(f"{'sector':12} {'multiplier':>10} {'growth from 2,000 more of tourism':>35}")
for sector, multiplier, extra in zip(sectors, leontief.sum(axis=0), growth, strict=True):
    print(f"{sector:12} {multiplier:10.3f} {extra:35.0f}")

if len(sys.argv) > 1:
    gk.save(sys.argv[1], leontief, rows=sectors, columns=sectors)
