import sys

from mxtrain.cli.main import main

sys.exit(main())
