"""The `rewardsmith` command: parsing and exit codes."""
