import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Has Kafka's producer benchmark send the records that hooklog sends, as it has no option for keys or headers.
 *
 * <p>Before the run, this reads the first records of each partition of the topic in the setting {@code sample.topic}.
 * It then gives the benchmark those from memory, in place of its own.
 */
public class SameRecords implements ProducerInterceptor<byte[], byte[]> {
    static final int RECORDS_OF_EACH_PARTITION = 170;

    final List<ConsumerRecord<byte[], byte[]>> samples = new ArrayList<>();
    int sent;

    @Override
    public void configure(Map<String, ?> settings) {
        var topic = (String) settings.get("sample.topic");
        Map<String, Object> config = Map.of("bootstrap.servers", settings.get("bootstrap.servers"), "max.poll.records", 1);
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            for (var info : consumer.partitionsFor(topic)) {
                var partition = new TopicPartition(topic, info.partition());
                consumer.assign(List.of(partition));
                consumer.seekToBeginning(List.of(partition));
                while (consumer.position(partition) < RECORDS_OF_EACH_PARTITION) {
                    consumer.poll(Duration.ofMillis(100)).forEach(samples::add);
                }
            }
        }
        Collections.shuffle(samples);
    }

    @Override
    public ProducerRecord<byte[], byte[]> onSend(ProducerRecord<byte[], byte[]> own) {
        var sample = samples.get(sent++ % samples.size());
        return new ProducerRecord<>(own.topic(), null, sample.key(), sample.value(), sample.headers());
    }

    @Override
    public void onAcknowledgement(RecordMetadata metadata, Exception error) {}

    @Override
    public void close() {}
}
