# From the folder above, run: fabrica fabric run announce -i CHANGES.md
fabric_agents:
  announce:
    description: Turn a list of changes into a release announcement
    agents: agents.yaml
    tasks: tasks.yaml
    knowledge: [knowledge]
