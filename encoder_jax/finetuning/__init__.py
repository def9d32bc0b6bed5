"""Fine-tuning: labelled data and a pretrained model in, a scored run folder out."""
