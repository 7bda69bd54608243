// The compiled kernels, as one unit. setup.py builds it for each instruction set, and library.py declares its types.
// Each result is one fixed chain of IEEE operations, so its bits depend neither on the width of the processor's
// vectors nor on the other rows of its batch.
#include "arithmetic.h"
#include "elementwise.h"
#include "formulas.h"
#include "hashing.h"
#include "layer_norm.h"
#include "moves.h"
#include "optimizer.h"
#include "product.h"
#include "recurrence.h"
// It uses all of the above.
#include "program.h"

Int source_checksum(void) { return SOURCE_CHECKSUM; }
