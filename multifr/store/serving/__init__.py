"""What serving processes follow: updates, the policy, experiments, keys and alerts."""
