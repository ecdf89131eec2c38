version: 1
profiles:
  codex:
    timeout: 1200
  parrot:
    description: Says its arguments
    command: echo
    subcommand: [said]
    additional_flags: --quiet --once
    auto_approve: --yes
    task_flag: --task
    model_flag: --model
    default_model: small
    install_cmd: none needed
    timeout: 30
