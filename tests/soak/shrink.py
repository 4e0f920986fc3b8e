"""Cut a failing sequence down until no one step can be dropped, and nothing made plainer."""

from dataclasses import fields, is_dataclass, replace


def shrink(sequence, still_fails):
    tried = {sequence}
    while True:
        for candidate in _simpler_sequences(sequence):
            if candidate not in tried:
                tried.add(candidate)
                if still_fails(candidate):
                    sequence = candidate
                    break
        else:
            return sequence


def _simpler_sequences(sequence):
    steps = sequence.steps
    for length in dict.fromkeys([len(steps), len(steps) // 2, 1]):
        for start in reversed(range(0, len(steps), length or 1)):
            yield replace(sequence, steps=steps[:start] + steps[start + length :])
    yield from _simpler(sequence)
    for index, (name, *arguments) in enumerate(steps):
        for place, argument in enumerate(arguments):
            for value in _simpler(argument):
                step = name, *arguments[:place], value, *arguments[place + 1 :]
                yield replace(sequence, steps=(*steps[:index], step, *steps[index + 1 :]))


def _simpler(value):
    if is_dataclass(value):
        for field in fields(value):
            for simpler in (field.default, *_simpler(getattr(value, field.name))):
                yield replace(value, **{field.name: simpler})
    elif value is True:
        yield False
    elif isinstance(value, int) and value > 1:
        yield from (1, value // 2, value - 1)
