"""Random augmentation of volumes, with nnU-Net's meanings."""
