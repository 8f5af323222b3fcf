"""The cheapest assignment within bounds on the clusters' sizes: nearest centres after a price for each.

`assigner` chooses the rows that have a say in a pass, `search` finds their offers with a `scan`, and
`clearing` brings that `market` to the right sizes, by `bids` and then by `flows`.
"""
