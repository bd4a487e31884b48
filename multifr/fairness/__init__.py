"""From scores to fair lists: the policy, prices, targets and the sampler."""
