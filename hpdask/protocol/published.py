"""Published scores on the real HPatches data, computed by a modified fork of the official Python evaluator."""

CREDIT = "the result files of iago-suarez/hpatches-benchmark at e13464a, a modified fork of the official evaluator"

#: Marks a published descriptor among stored names, as in "published:SOSNet".
NAME_PREFIX = "published:"

#: Stands for every published descriptor.
ALL_NAMES = "all"

#: The AP method of that evaluator.
AP = "trapezoid"

TASKS = ("verification", "matching")

#: By split and descriptor, for each of TASKS: mAP in percent at easy, hard and tough noise, and their mean.
SCORES = {
    "a": {
        "DOAP-Lib-128f": ((93.93, 88.78, 79.71, 87.48), (66.67, 49.11, 31.53, 49.10)),
        "DOAP-Lib-256b": ((90.63, 82.58, 71.71, 81.64), (53.32, 32.92, 18.54, 34.93)),
        "orb": ((77.07, 56.00, 41.55, 58.21), (30.04, 8.65, 2.89, 13.86)),
        "rootsift": ((73.64, 53.32, 41.11, 56.02), (48.15, 20.87, 9.35, 26.13)),
        "sift": ((81.63, 61.33, 47.10, 63.35), (45.32, 19.30, 8.63, 24.42)),
    },
    "full": {
        "32x32-CDbin-256": ((93.31, 86.53, 75.43, 85.09), (62.54, 43.77, 26.68, 44.33)),
        "64x64-CDbin-256": ((93.40, 86.75, 75.81, 85.32), (62.62, 44.13, 27.10, 44.62)),
        "BiSIFT": ((86.46, 68.50, 53.49, 69.49), (49.61, 21.92, 9.75, 27.09)),
        "ConvOpt-120": ((88.73, 77.79, 64.82, 77.11), (50.54, 25.68, 11.98, 29.40)),
        "DOAP-Lib-128f": ((94.54, 89.77, 80.79, 88.37), (68.07, 51.87, 34.22, 51.39)),
        "DOAP-Lib-256b": ((91.61, 83.85, 72.96, 82.81), (55.56, 35.85, 20.88, 37.43)),
        "LDAHashDIF128": ((81.61, 60.62, 45.83, 62.69), (40.21, 15.80, 6.75, 20.92)),
        "LDAHashLDA128": ((80.81, 57.37, 42.23, 60.14), (39.56, 14.69, 6.10, 20.11)),
        "LDB": ((77.61, 58.18, 44.84, 60.21), (31.61, 9.96, 3.76, 15.11)),
        "SOSNet": ((94.89, 89.99, 80.56, 88.48), (70.29, 54.46, 36.49, 53.75)),
        "binboost": ((80.40, 64.89, 51.57, 65.62), (29.95, 10.43, 3.89, 14.76)),
        "brief": ((72.15, 55.20, 43.30, 56.88), (23.08, 6.29, 2.08, 10.48)),
        "cvBRISK": ((66.61, 56.19, 47.22, 56.67), (21.27, 9.57, 4.40, 11.75)),
        "cvFREAK": ((75.11, 61.19, 49.55, 61.95), (19.37, 6.04, 2.16, 9.19)),
        "cvLATCH-256": ((76.70, 54.86, 40.37, 57.31), (30.94, 9.58, 3.56, 14.69)),
        "cvLATCH": ((78.95, 57.70, 42.92, 59.86), (35.39, 11.70, 4.50, 17.20)),
        "cvRSIFT": ((84.51, 65.91, 51.58, 67.33), (55.76, 27.92, 13.92, 32.53)),
        "hardnet+": ((94.89, 89.92, 80.48, 88.43), (69.69, 53.34, 35.35, 52.79)),
        "orb": ((78.47, 57.01, 41.85, 59.11), (32.72, 9.88, 3.38, 15.33)),
        "rootsift": ((76.45, 56.07, 43.06, 58.53), (49.50, 22.08, 10.09, 27.22)),
        "sift": ((83.20, 63.30, 48.86, 65.12), (46.66, 20.40, 9.36, 25.47)),
        "tfeat-margin-star": ((90.71, 82.86, 72.12, 81.90), (52.27, 30.09, 15.68, 32.68)),
    },
}

NAMES = tuple(dict.fromkeys(name for split in ("full", "a") for name in SCORES[split]))


def find_name(text: str) -> str | None:
    """Return the one of NAMES, or ALL_NAMES, that `text` spells in any case, with or without NAME_PREFIX."""
    names = {name.lower(): name for name in (*NAMES, ALL_NAMES)}
    return names.get(text.strip().lower().removeprefix(NAME_PREFIX))
