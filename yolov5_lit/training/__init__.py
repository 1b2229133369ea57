"""The LightningModule, the LightningDataModule and their callbacks."""
