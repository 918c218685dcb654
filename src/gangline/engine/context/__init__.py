"""The state of one pass, which every step of it is handed.

`context` has what the pass has decided so far, and `gang_state` how far each gang has got. `nominations` takes the
room that waiting pods are nominated to. `victim` is the unit of eviction, and `policy` says which victims may go.

Example: a pass starts with one pod of 4 GPUs nominated to n1, so the later view has 4 fewer there and its queue is
charged 4. When its gang's turn comes, the nomination is lifted. If the pod is then bound to n1, nothing has been
freed. If it goes to n2, the context counts freed room, and gangs that were refused get another turn.
"""
