"""The 256-QAM table of modulation and coding schemes (3GPP TS 38.214, table 5.1.3.1-2), with SINR thresholds.

A threshold is the SINR at which Sionna's curve (`sys/bler_tables/PDSCH_table2.json`, code blocks of 2,000 bits) reaches
a block error rate of 10%, linear between its points and extrapolated by 0.1 dB for index 27. Sionna has no curve for
the indices 0 and 1, so the table starts at 2.
"""

import numpy as np

# Bits per symbol, code rate x 1024, threshold in dB.
MCS_TABLE = np.array([
    (2, 308, -0.67), (2, 449, 1.16), (2, 602, 2.74),
    (4, 378, 4.33), (4, 434, 5.89), (4, 490, 6.05), (4, 553, 7.47), (4, 616, 8.98), (4, 658, 9.05),
    (6, 466, 10.60), (6, 517, 10.73), (6, 567, 12.21), (6, 616, 13.61), (6, 666, 13.81), (6, 719, 15.34),
    (6, 772, 15.56), (6, 822, 16.95), (6, 873, 18.44),
    (8, 682.5, 18.64), (8, 711, 19.93), (8, 754, 20.16), (8, 797, 21.68), (8, 841, 22.97), (8, 885, 23.32),
    (8, 916.5, 24.80), (8, 948, 25.09),
])  # fmt: skip
MCS_BITS_PER_HZ = MCS_TABLE[:, 0] * MCS_TABLE[:, 1] / 1024
MCS_MIN_SINR = 10 ** (MCS_TABLE[:, 2] / 10)
