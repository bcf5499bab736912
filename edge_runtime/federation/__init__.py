"""The device's side of a round: the client, validating new prompts, rollout and privacy."""
