import torch
from common import BATCH, EPOCHS, FIRST_START, FOLDER, SAVE_EVERY, Model, die_at, finish, split
from transformers import Trainer, TrainerCallback, TrainingArguments


class Events(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        torch.manual_seed(args.process_index)

    def on_step_end(self, args, state, control, **kwargs):
        die_at(state.global_step)


train, valid = split()
arguments = TrainingArguments(
    FOLDER,
    use_cpu=True,
    ddp_backend="gloo",
    per_device_train_batch_size=BATCH // 2,
    gradient_accumulation_steps=2,
    num_train_epochs=EPOCHS,
    save_steps=SAVE_EVERY,
    eval_strategy="epoch",
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model := Model(), arguments, train_dataset=train, eval_dataset=valid, callbacks=[Events()])
trainer.train(resume_from_checkpoint=not FIRST_START)
finish(model)
