"""The process that holds llama.cpp. It reads its orders, prints its address, and lives until stdin closes."""

import json
import os
import sys
import threading

import xllamacpp


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    parameters = xllamacpp.CommonParams()
    parameters.model.path, parameters.n_ctx = orders["path"], orders["window"]
    parameters.api_keys = [orders["key"]]  # or any user of this machine could call it
    parameters.verbosity = 1  # errors only
    parameters.ui = parameters.endpoint_slots = parameters.warmup = False
    parameters.prefill_assistant = False  # a history that ends with the model's own words is not to be continued
    parameters.cache_ram_mib = 1024
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = orders["threads"]
    server = xllamacpp.Server(parameters)
    print(f"\nfabrica-listening {server.listening_address}", flush=True)
    threading.Event().wait()


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)  # llama.cpp's threads hold nothing worth waiting for


if __name__ == "__main__":
    main()
