"""The raysgns command line, as the script that `ray submit` copies to a cluster's head and runs there.

ray submit cluster/aws.yaml cluster/submit.py -- train s3://logs/text -o s3://models/words --num-workers 8 --threads 16
"""

import os

from raysgns.cli import main

if __name__ == "__main__":
    os.environ.setdefault("RAY_ADDRESS", "auto")  # if the cluster is down, fail instead of training on the head alone
    main()
