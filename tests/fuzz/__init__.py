"""A seeded mutation fuzzer for the parsers that we wrote."""
