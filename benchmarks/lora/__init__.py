"""Records a second and memory of private LoRA on distilgpt2, beside peft alone and peft with Opacus."""
