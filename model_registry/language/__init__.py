"""The language-model kind: a Hugging Face checkpoint or a LoRA adapter answers a prompt made from each row."""
