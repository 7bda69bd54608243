// The compiled kernels, as one unit. setup.py builds it for each instruction set, and library.py declares its types.
#include "arithmetic.h"
#include "layers.h"
#include "layer_norm.h"
#include "towers.h"
#include "policies.h"
#include "policy_gradient.h"
#include "q_gradient.h"
#include "actor_gradient.h"
#include "optimizer.h"

Int source_checksum(void) { return SOURCE_CHECKSUM; }
