"""Joins the recordings into one split and shuffled set of samples. It works on numbers, and moves no pixel.

`merged_set.merge` does that in four parts:

1. Steps. `rows` reads every recording's rows, and indexes their hashes.
2. Ranges. `rows` also marks the rows that cuts and `drop` leave out, and `samples` makes samples of the others.
3. Splits. `splits` gives each episode its split, going by the store's `ledger` and the project's `splits_file`.
4. Order. `shuffle` writes the samples, split after split.
"""
