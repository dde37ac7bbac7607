// The orders that concern the hypervisor as a whole.
#pragma once

#include "hv/orders/order.hpp"

namespace uw {

class Hypervisor;

class MachineOrders {
public:
    explicit MachineOrders(Hypervisor& hypervisor) : hypervisor_(hypervisor) {}

    Outcome obey(Order& order) {
        return order.offer<orders::Hello, orders::Status, orders::Service, orders::FaultStack>(
            *this);
    }

    Outcome carry_out(const orders::Hello& hello, Order& order);
    Outcome carry_out(const orders::Status&, Order& order);
    Outcome carry_out(const orders::Service& change, Order& order);
    Outcome carry_out(const orders::FaultStack& wanted, Order& order);

private:
    Hypervisor& hypervisor_;
};

} // namespace uw
