// Wires the services into the hypervisor image.
#include "cow/service.hpp"
#include "introspect/cache/service.hpp"
#include "introspect/compartments/service.hpp"
#include "introspect/disk/service.hpp"
#include "introspect/hidden/service.hpp"
#include "introspect/integrity/service.hpp"
#include "introspect/names/service.hpp"
#include "introspect/probes/service.hpp"
#include "introspect/processes/service.hpp"
#include "introspect/scheduler/service.hpp"
#include "introspect/trust/service.hpp"

namespace uw {
namespace {

constinit processes::ProcessService process_service;
constinit probes::ProbeService probe_service;
constinit compartments::CompartmentService compartment_service{process_service, probe_service};
constinit names::NameService name_service{process_service, probe_service, compartment_service};
constinit hidden::HiddenService hidden_service{process_service, name_service};
constinit disk::DiskService disk_service{process_service};
constinit cache::CacheService cache_service{process_service};
constinit scheduler::SchedulerService scheduler_service{process_service};
constinit cow::CheckpointService checkpoint_service;
constinit integrity::IntegrityService integrity_service{probe_service};
constinit trust::TrustService trust_service{process_service, probe_service};

constexpr auto services = std::to_array<Service*>({
    &process_service,
    &probe_service,
    &name_service,
    &hidden_service,
    &disk_service,
    &cache_service,
    &scheduler_service,
    &checkpoint_service,
    &integrity_service,
    &compartment_service,
    &trust_service,
});

} // namespace

std::span<Service* const> all_services() {
    return services;
}

} // namespace uw
