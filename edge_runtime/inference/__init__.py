"""Running the exported model with the live prompts: embedding, classifying and scoring."""
