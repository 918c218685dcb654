"""`gangline serve`: records history, and serves the page and its JSON. It never writes to the cluster.

`watched` follows the cluster, and `recorder` stores what it shows of pods. Two processes of their own (`workers`) hold
copies of the objects and work out the `findings`: one lists gangs, nodes and queues, and the other plans and looks
ahead, which can take long. `board` keeps their last answers, so that a request only filters and renders. `access` says
who asks and which namespaces they may see, `site` has the routes, and `cluster_views`, `node_map`, `history_views` and
`calendar` fill the templates. `settings_in_force` follows the scheduler's settings, and `service`
puts it all together.

Example: a gang is submitted. The watch marks its pods as changed, and within a second the first worker lists it as
waiting, the second says why and when it will start, and every open page has fetched that by its next refresh.
"""
