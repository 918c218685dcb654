"""Finds whom to evict for a gang, if anyone may be.

`victims` says who could go, `toll` keeps a tentative set of them, `covers` finds the sets that open one node, `search`
puts those together for a whole gang, and `pruning` gives back every victim that it turns out not to need. `reach`
refuses the hopeless beforehand, `districts` picks the domain under a topology, and `objections` explains a refusal.
`cases` keeps the pass's evictions, and reprieves those that later ones make needless.
"""
