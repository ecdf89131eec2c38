"""The coding agent for editors, over the Agent Client Protocol. It needs the `acp` extra.

server    the protocol's methods, on stdin and stdout
session   one conversation in an editor: its prompts, questions and settings
drawing   a conversation's updates as the protocol's
prompts   the protocol's content as messages
"""
