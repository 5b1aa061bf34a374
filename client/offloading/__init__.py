"""The built-in task offloading app: a Double DQN and its baselines."""
