"""Reasons into words, and plans and reports into JSON, for the commands and the live scheduler alike.

`causes` and `queue_messages` hold the phrases, `messages` makes one line of a reason and `reason_lines` several.
`documents` makes the JSON, and `conversion` the manifests of `convert`.

Example: a gang needs 8 members of 8 GPUs, 5 of 17 nodes take one each, and a taint closes the rest. Its message is
"8 members need 8 nvidia.com/gpu each; 5/17 nodes fit: 12 had untolerated taint team=a:NoSchedule".
"""
