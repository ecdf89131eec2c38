"""The agent loop. It does no I/O of its own, and imports `core` alone.

Read in this order:

loop         a run: ask the model, run the tools, check the answer, until it ends
requests     one request, streamed as events
recovery     what to do when a request is too long (compaction, by sizes) or refused (refusals)
dispatch     one response's tool calls, with their approvals and pauses
transcript   the conversation, written to the journal before anything acts on it
strategy     what to ask next and what a response means, in two forms: direct and graph
output       typed answers, with json_schema and partial; check is the caller's own test of one
"""
