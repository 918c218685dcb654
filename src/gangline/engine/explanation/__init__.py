"""Says why. Nothing here changes a decision.

`verdicts` gives each pod that is left waiting a typed reason, with the numbers of `diagnosis`. `unheeded` finds what
objects ask for in vain.
"""
