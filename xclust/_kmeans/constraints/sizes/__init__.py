"""The cheapest assignment within bounds on the clusters' sizes: nearest centres after a price for each.

`assigner` chooses the rows that have a say in a pass. `search` merges their `copies` and finds their offers
with a `scan` and `probes`. `clearing` brings that `market` to the right sizes, first in `shares` and then by
`rounding`.
"""
