"""What stored attempts show: evidence, verdicts, rates and comparisons. Nothing here writes."""
