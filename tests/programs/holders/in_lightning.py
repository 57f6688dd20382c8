"""A LightningModule keeps each training step's output."""

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.head, self.outputs = torch.nn.Linear(16, 8192), []

    def training_step(self, batch):
        output = self.head(batch)
        self.outputs.append(output.detach())
        return output.mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
trainer = lightning.Trainer(accelerator="cuda", max_epochs=1, **quiet)
model = Model()
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(32 * 30, 16), batch_size=32))
