//! Separates microwave sky maps into CMB and Galactic emission with neural networks.
