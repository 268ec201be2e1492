"""From stored results to datasets, confidence intervals, comparisons, tables and JSON."""
