name: shop
fabric_agents:
  reply:
    description: Answer a review
    agents: agents.yaml
    tasks: tasks.yaml
