"""FLGo's FedBuff, with no scoring. Usage: STEPS BUFFER_SIZE ROUNDS, in an empty directory, with IDX_DIRECTORY set.

Its last line has the local updates after the first, which loads parts of torch, and their CPU seconds.
"""

import sys
import time
from pathlib import Path

import flgo
from flgo.algorithm import fedbuff

steps, buffer_size, rounds = map(int, sys.argv[1:])
del sys.argv[1:]  # FLGo parses the command line
sys.path.insert(0, ".")
end_times_s = []
reply = fedbuff.Client.reply


def count_reply(client, package):
    result = reply(client, package)
    end_times_s.append(time.process_time())
    return result


fedbuff.Client.reply = count_reply
task = flgo.gen_direct_task_from_file("fashion", str(Path(__file__).with_name("flgo_task.py")))
options = {"num_rounds": rounds, "num_steps": steps, "batch_size": 32, "learning_rate": 0.1, "train_holdout": 0.0}
options |= {"algo_para": [(buffer_size + 0.5) / 48, 1.0], "proportion": 0.6, "sample": "uniform"}
options |= {"responsiveness": "UNI-5-15", "eval_interval": 0, "no_log_console": True, "torch_num_threads": 1}
flgo.init(task, fedbuff, options).run()
print(len(end_times_s) - 1, end_times_s[-1] - end_times_s[0])
