import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService } from '@nestjs/terminus';
import type { HealthCheckResult } from '@nestjs/terminus';
import { Outbox } from 'nestjs-servicebus/outbox';
import { ServiceBusHealthIndicator } from 'nestjs-servicebus/terminus';

@Controller('health')
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly serviceBus: ServiceBusHealthIndicator,
    private readonly outbox: Outbox,
  ) {}

  @Get()
  @HealthCheck()
  check(): Promise<HealthCheckResult> {
    return this.health.check([
      () => this.serviceBus.check('serviceBus'),
      () => this.serviceBus.checkOutbox('outbox', this.outbox),
    ]);
  }
}
