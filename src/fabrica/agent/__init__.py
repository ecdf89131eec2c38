"""`Agent`, and what lies between it and the engine.

facade         the `Agent` class
arguments      an agent's arguments, checked when it is constructed
participants   that agent, and those it hands over to, made ready for one run
launch         a run's own arguments, its session, and its start
toolsets       the catalogue of tool sets that `--tools` and manifests can name
"""
