"""Everything that playmill knows about the stores of earlier releases.

A writer upgrades such a store once, as its turn begins: see `upgrade.py`. Published versions never change, so what an
old version lacks is worked out each time that it is read: see `tables.py`.
"""
