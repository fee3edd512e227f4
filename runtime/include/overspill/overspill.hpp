// The whole public API.
//
// Bad input throws std::invalid_argument, a budget that is too small throws BudgetError, and any
// other failure throws another std::exception. Nothing prints or exits.
#pragma once

#include "overspill/builtin.hpp"
#include "overspill/data.hpp"
#include "overspill/doctor.hpp"
#include "overspill/import.hpp"
#include "overspill/layers.hpp"
#include "overspill/model.hpp"
#include "overspill/plan.hpp"
#include "overspill/prepare.hpp"
#include "overspill/profile.hpp"
#include "overspill/runner.hpp"
#include "overspill/trainer.hpp"
