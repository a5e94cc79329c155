"""Dies of an exception that was raised while another was handled."""


def load_config():
    try:
        return {}["lr"]
    except KeyError as missing:
        raise ValueError("the config has no learning rate") from missing


load_config()
