"""Image files: their names, decoding, cropping and augmentation."""
